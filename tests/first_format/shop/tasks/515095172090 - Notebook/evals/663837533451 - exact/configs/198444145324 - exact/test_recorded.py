def test_exact_4(kiln_call):
    result = kiln_call(output="4", reference_data={"answer": "4"})
    assert result == {"exact": 1.0}
