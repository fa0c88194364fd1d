"""What an answer got right, judged by its text alone."""

import json
from collections import Counter

import jsonschema
from pydantic_core import from_json

from guiderail import GuidedDecodingParams


def values_in(text):
    """The members of an object, as far as its text goes."""
    try:
        values = from_json(text, allow_partial=True)
    except ValueError:
        return {}
    return values if isinstance(values, dict) else {}


def is_valid(case, text):
    schema = GuidedDecodingParams.from_type(case.type).json
    try:
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def is_whole(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def right_fields(case, text):
    """A string may differ in case, and by a full stop at its end."""

    def plain(value):
        return value.casefold().removesuffix(".") if isinstance(value, str) else value

    values = values_in(text)
    return {key for key, value in case.truth.items() if plain(values.get(key)) == plain(value)}


def judge(case, text):
    junk = values_in(text).keys() - case.truth.keys()
    right = len(right_fields(case, text))
    return Counter(whole=is_whole(text), right=right, junk=len(junk), with_junk=bool(junk))


def judge_under_limit(case, unlimited, text, flagged):
    """What a limit did to the fields that are right without it. `flagged` has the pointers warned of."""
    if not is_whole(text):
        return Counter(cut_off=1)
    spoilt = right_fields(case, unlimited) - right_fields(case, text)
    free = {key for key in spoilt if case.type.model_fields[key].annotation is str}
    unflagged = {f"/{key}" for key in spoilt} - set(flagged)
    return Counter(whole=1, texts=len(free), false=len(spoilt - free), unflagged=len(unflagged))
