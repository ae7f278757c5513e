def test_total(kiln_tools, kiln_call):
    kiln_tools.expect("price", {"item": "tea"}, "2.5")
    kiln_tools.expect("price", {"item": "café"}, "3.0")

    result = kiln_call(items=["tea", "café"])
    assert result == {"total": 5.5}
    kiln_tools.verify()
