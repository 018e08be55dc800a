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
      - outputJsonMethods=false
      - outputPartialMethods=false
      # A plain object would lose a feature named __proto__.
      - useMapType=true
