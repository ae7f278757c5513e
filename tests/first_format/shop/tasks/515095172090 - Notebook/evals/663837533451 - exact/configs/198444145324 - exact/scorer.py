def score(output, reference_data):
    return {"exact": float(output == reference_data["answer"])}
