"""The HTTP transport: the unary RPCs by the Connect protocol. Imported only for `--http-api`."""
