"""The gRPC transport. No other part of the server imports grpcio."""
