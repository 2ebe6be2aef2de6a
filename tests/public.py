"""Every public class and function, by its full name."""

import tfcore

PACKAGES = "checkpoint", "events", "records", "runtime", "saved_model", "serving", "tfds"
PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": value
    for module in [tfcore, *(getattr(tfcore, package) for package in PACKAGES)]
    for name in module.__all__
    if callable(value := getattr(module, name))
}
