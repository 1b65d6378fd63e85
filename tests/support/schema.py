"""Checks a file against the JSON schema, as an editor would."""

from functools import cache

from jsonschema import Draft7Validator

from proxy.config.schema import json_schema


def validate(document):
    _validator().validate(document)


@cache
def _validator():
    schema = json_schema()
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)
