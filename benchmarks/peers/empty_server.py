"""The floor of a call: `empty_server ADDRESS` answers Explain with no bytes, on grpc.aio."""

import asyncio
import sys

import grpc


async def _nothing(request: bytes, context: object) -> bytes:
    return b""


async def serve(address: str) -> None:
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    explain: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(_nothing)
    service = grpc.method_handlers_generic_handler("triad.v1.TriadService", {"Explain": explain})
    server.add_generic_rpc_handlers([service])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
