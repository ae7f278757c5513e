"""Serving a world."""

from contextlib import closing

from kiln_core.serving.worlds import WorldService
from kiln_sandbox import Cancel
from tests.core.worlds.samples import library


def test_each_served_session_is_an_episode(warm_runner):
    service = WorldService(warm_runner, library())
    assert service.tools()[0].name == "list_books"
    with closing(service.open()) as one, closing(service.open()) as two:
        one.call("add_book", {"title": "Dune"}, Cancel())
        assert "Dune" in one.call("list_books", {}, Cancel()).text
        assert "Dune" not in two.call("list_books", {}, Cancel()).text
        assert one.call("lend", {"book_id": 1, "member": "Bo"}, Cancel()).printed == "lent 1\n"
        assert "no such shelf" in one.call("add_book", {"title": "raise"}, Cancel()).printed
