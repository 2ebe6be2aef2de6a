"""Calls a model in TensorFlow Serving, using only grpcio and tfcore.

python examples/serving_client.py localhost:8500 half_plus_two '{"x": [1.0, 2.0, 5.0]}'
"""

import argparse
import json

import grpc

from tfcore import InvalidArgumentError
from tfcore.serving import PredictionClient


def main() -> None:
    """Send the inputs on the command line, cast to the model's dtypes, and print each output."""
    parser = argparse.ArgumentParser(description="Call a model in TensorFlow Serving.")
    parser.add_argument("address", help="the server's gRPC host and port")
    parser.add_argument("model")
    parser.add_argument("inputs", type=json.loads, help="a JSON object of names and nested lists")
    arguments = parser.parse_args()

    options = [("grpc.max_receive_message_length", 2**30)]  # the default is 4 MB
    with grpc.insecure_channel(arguments.address, options) as channel:
        client = PredictionClient(channel)
        try:
            signature = client.signatures(arguments.model, timeout=30)["serving_default"]
            response = client.predict(
                arguments.model, arguments.inputs, signature=signature, timeout=30
            )
        except grpc.RpcError as error:
            raise SystemExit(f"{error.code().name}: {error.details()}") from None
        except (InvalidArgumentError, TypeError) as error:
            raise SystemExit(str(error)) from None
    for name, tensor in sorted(response.outputs.items()):
        print(name, tensor.dtype, tensor.tolist())


if __name__ == "__main__":
    main()
