def test_library_lend(kiln_episode):
    reply = kiln_episode.call("lend", book_id=1, member="Ada")
    assert reply == {"lent": 1}
    assert kiln_episode.verify("emma_lent") == 1.0
    assert kiln_episode.counts() == {"books": {"changed": 1}}
