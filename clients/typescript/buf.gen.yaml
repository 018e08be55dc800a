version: v2
clean: true
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/triad/v1
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    opt:
      - outputServices=grpc-js
      - outputClientImpl=false
      - importSuffix=.js
      - stringEnums=true
      - enumsAsLiterals=true
      # For stored answers, in which other writers leave out the fields that are zero or empty.
      - outputJsonMethods=from-only
      - outputPartialMethods=false
      # A plain object would lose a feature named __proto__.
      - useMapType=true
