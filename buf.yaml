version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
    - FIELD_NO_DELETE_UNLESS_NAME_RESERVED
    - FIELD_NO_DELETE_UNLESS_NUMBER_RESERVED
  ignore_only:
    # ReasonPolicy lost a field, whose name and number are reserved. Delete this at the next release.
    FIELD_NO_DELETE:
      - protos/triad/v1/model.proto
