"""Every public function and class explains its arguments and result, and has an example."""

import inspect
import re

import pytest

import gpu_cascade
from gpu_cascade import network, stopping, tree

PUBLIC = {
    f"{module.__name__}.{name}": thing
    for module in (gpu_cascade, stopping, tree, network)
    for name in module.__all__
    if callable(thing := getattr(module, name)) and not name.endswith("Warning")
}
PUBLIC |= {
    name: thing
    for name, thing in inspect.getmembers(tree.published, inspect.isfunction)
    if thing.__module__ == tree.published.__name__ and not name.startswith("_")
}
NOT_BUILT_BY_USERS = {
    *("Answer", "InputError", "OptimalRule", "Outbreak", "Posterior", "Rule"),
    *("Spread", "Trees", "Trials"),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_whole(name):
    thing = PUBLIC[name]
    text = inspect.cleandoc(thing.__doc__)
    assert "\nExamples:\n    >>> " in text
    assert "\nReturns:\n" in text or inspect.isclass(thing)
    if thing.__name__ not in NOT_BUILT_BY_USERS:
        listed = re.findall(r"^    \**(\w+): ", text.partition("\nExamples:")[0], re.M)
        assert sorted(listed) == sorted(inspect.signature(thing).parameters)
