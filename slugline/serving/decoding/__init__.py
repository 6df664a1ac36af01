"""Decoding record values that Confluent's serializers wrote: Avro, Protobuf and JSON Schema.

`value_decoder` splits off the `framing`, and fetches each writer's schema once through
`registry_client`. `avro` and `protobuf` turn a payload into the values that JSON has, so that
fields are found by the same paths in every format.
"""
