"""Print an applicant's reasons, using the generated stubs that come with triad_server.

Usage: python explain.py ADDRESS [MODEL] < applicant.json
"""

import json
import sys
from typing import cast

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from triad_server.wire.generated.v1.service_pb2 import ExplainRequest
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

RETRY = {
    "maxAttempts": 5,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
METHODS = {"name": [{"service": "triad.v1.TriadService"}], "retryPolicy": RETRY}
OPTIONS = [
    ("grpc.service_config", json.dumps({"methodConfig": [METHODS]})),
    ("grpc.max_receive_message_length", -1),  # A batch's reply outgrows the default of 4 MB.
    # Left alone, gRPC sends even a loopback call to the proxy that the environment names.
    ("grpc.enable_http_proxy", 0),
]


def main(address: str, model: str = "") -> None:
    # None and NaN mean missing. Never fill them with 0, which is a value.
    request = ExplainRequest(model=model, features=json.load(sys.stdin))
    with grpc.insecure_channel(address, OPTIONS) as channel:
        try:
            response = TriadServiceStub(channel).Explain(request, timeout=5)
        except grpc.RpcError as error:
            status, info = rpc_status.from_call(cast(grpc.Call, error)), ErrorInfo()
            if status:  # There is none when gRPC itself failed the call.
                status.details[0].Unpack(info)
            sys.exit(f"{info.reason or error.code().name}: {error.details()}")
    for reason in response.explanation.reasons:
        print(f"{reason.code}: {reason.text}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
