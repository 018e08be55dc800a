"""Print an applicant's reasons, using the generated stubs that come with triad_server.

It reads the features, as one JSON object, from standard input. It prints reasons only when they are
ready to mail, and the decision's id and notice on standard error. It exits 1 when the call fails or
the notice is held.
"""

import argparse
import json
import sys
from typing import cast

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from triad_server.wire.generated.v1.explanation_pb2 import (
    NOTICE_NOT_DUE,
    NOTICE_READY,
    Caution,
    Notice,
)
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest, Purpose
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
    # By default, gRPC sends even a loopback call to the proxy that the environment names.
    ("grpc.enable_http_proxy", 0),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("model", nargs="?", help="optional when one is loaded, or with a digest")
    parser.add_argument("--request-id", help="what the decision record is searched by")
    parser.add_argument("--expected-digest", help="pins the model, its wording and its policy")
    parser.add_argument("--cutoff", type=float, help="a raw score, as for one pricing tier")
    parser.add_argument(
        "--policy-code", dest="policy_codes", action="append", help="a rule that fired; may repeat"
    )
    parser.add_argument(
        "--declined",
        dest="expected_declined",
        action=argparse.BooleanOptionalAction,
        help="the decision that you made, which the server checks",
    )
    parser.add_argument("--purpose", choices=Purpose.keys(), help="live by default")
    fields = vars(parser.parse_args())
    address = fields.pop("address")
    # None and NaN mean missing. Never fill them with 0, which is a value.
    request = ExplainRequest(features=json.load(sys.stdin), **fields)
    with grpc.insecure_channel(address, OPTIONS) as channel:
        try:
            response = TriadServiceStub(channel).Explain(request, timeout=5)
        except grpc.RpcError as error:
            status, info = rpc_status.from_call(cast(grpc.Call, error)), ErrorInfo()
            if status:  # There is no status when gRPC itself failed the call.
                status.details[0].Unpack(info)
            sys.exit(f"{info.reason or error.code().name}: {error.details()}")
    why = response.explanation
    notice = " ".join([Notice.Name(why.notice), *map(Caution.Name, why.cautions)])
    print(f"decision {response.decision_id}: {notice}", file=sys.stderr)
    if why.notice == NOTICE_READY:
        for reason in why.reasons:
            print(f"{reason.code}: {reason.text}")
    elif why.notice != NOTICE_NOT_DUE:
        sys.exit("do not mail: a person must look")


if __name__ == "__main__":
    main()
