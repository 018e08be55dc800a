"""The server. `rpcs.py` says what each RPC does, and `grpc/` carries the RPCs over gRPC."""
