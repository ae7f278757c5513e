"""Turn a call, a scored row or an episode into a test, and save tests beside an artifact."""
