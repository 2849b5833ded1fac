"""Checks on what the `run` fixture gives."""

import json


def answer(outcome):
    status, output, errors = outcome
    assert (status, errors) == (0, "")
    return json.loads(output)


def assert_refused(outcome, cause):
    status, output, errors = outcome
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors
