from kiln_core.base.masking import masked
from kiln_sandbox.secrets import remember

SECRET = "made-up-masking-key"


def test_any_depth_is_masked_and_the_original_kept():
    remember("KEY", SECRET)
    value = inner = {SECRET: (SECRET, 1), (SECRET, 2): None}
    for _ in range(5000):
        value = [{"in": value}]
    copy = masked(value)
    for _ in range(5000):
        copy = copy[0]["in"]
    assert copy == {"***KEY***": ["***KEY***", 1], ("***KEY***", 2): None}
    assert inner[SECRET] == (SECRET, 1)


def test_a_value_may_contain_itself():
    remember("KEY", SECRET)
    value = [SECRET]
    value.append(value)
    copy = masked(value)
    assert copy[0] == "***KEY***"
    assert copy[1] is copy
