from kiln import tools

def run(items: list[str], tip: float = 0) -> dict:
    """Add up an order."""
    return {"total": sum(float(tools.price(item=item)) for item in items) + tip}
