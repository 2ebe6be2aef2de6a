"""TensorFlow Serving's Predict messages."""

from typing import final

@final
class PredictWriter: ...
