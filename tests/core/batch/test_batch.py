import math
import threading
import time
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core.batch import FileSink, MemorySink, OutputError, Pace, run_batch, scheduler
from kiln_core.rows.results import RowError, ScoredRow, decode_row
from kiln_core.rows.stamps import Stamp
from kiln_sandbox import Cancel

INPUTS = [{"n": n} for n in range(30)]


class Doubler:
    """Work that remembers its rows. Row `stuck` never finishes."""

    def __init__(self, stuck=None):
        self.done, self.stuck = [], stuck

    def __call__(self, chunk, cancel):
        for number, row in chunk:
            while number == self.stuck:
                if cancel.is_set():
                    return
                time.sleep(0.01)
            self.done.append(number)
            yield ScoredRow(number, row, {"double": row["n"] * 2.0})


def to_file(path, work, inputs=INPUTS, **options):
    with FileSink(path, Stamp({})) as sink:
        return run_batch(inputs, work, sink, workers=3, **options)


def doubles(path):
    return [decode_row(line).scores["double"] for line in path.read_bytes().splitlines()]


def cancel_when(condition):
    cancel = Cancel()

    def watch():
        while not condition():
            time.sleep(0.01)
        cancel.set()

    threading.Thread(target=watch, daemon=True).start()
    return cancel


@given(st.floats(0, 1))
def test_a_file_cut_at_any_byte_resumes_to_the_same_file(tmp_path_factory, fraction):
    path = tmp_path_factory.mktemp("cut") / "out.jsonl"
    to_file(path, Doubler())
    whole = path.read_bytes()
    kept = whole[: int(len(whole) * fraction)]
    path.write_bytes(kept)
    to_file(path, work := Doubler())
    assert path.read_bytes() == whole
    assert sorted(work.done) == list(range(kept.count(b"\n"), 30))


def test_rows_that_passed_a_slow_one_are_not_done_again(tmp_path):
    path, ahead = tmp_path / "out.jsonl", tmp_path / "out.jsonl.ahead"
    # Parked while the run goes on, so that a kill loses them no more than this cancel does.
    cancel = cancel_when(lambda: ahead.exists() and ahead.read_text().count("\n") == 27)
    assert to_file(path, Doubler(stuck=2), pace=Pace(most_rows=1), cancel=cancel).interrupted
    assert doubles(path) == [0, 2]
    to_file(path, work := Doubler())
    assert (work.done, doubles(path)) == ([2], [n * 2 for n in range(30)])
    assert not ahead.exists()


def test_an_interrupt_returns_rows_that_passed_a_slow_one():
    sink, parkings = MemorySink(), []
    park = sink.park
    sink.park = lambda rows: (park(rows), parkings.append(len(rows)))
    cancel = cancel_when(lambda: parkings.count(27) >= 2)
    run_batch(INPUTS, Doubler(stuck=2), sink, workers=3, pace=Pace(most_rows=1), cancel=cancel)
    assert [row.input for row in sink.rows] == INPUTS
    assert [(row.row, row.errors[0].kind) for row in sink.rows if row.errors] == [(2, "cancelled")]


def test_a_slow_row_stops_an_endless_input_from_filling_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "WINDOW_BYTES", 100_000)
    numbers = count()
    inputs = ({"n": n, "text": "x" * 10_000} for n in numbers)
    cancel = cancel_when((tmp_path / "out.jsonl.ahead").exists)
    to_file(tmp_path / "out.jsonl", Doubler(stuck=0), inputs, pace=Pace(most_rows=1), cancel=cancel)
    assert next(numbers) <= 10


def test_a_failure_of_the_work_or_the_input_is_raised_and_keeps_finished_rows(tmp_path):
    def broken(chunk, cancel):
        raise RuntimeError("work")

    def inputs():
        yield from INPUTS
        raise RuntimeError("input")

    path = tmp_path / "out.jsonl"
    with pytest.raises(RuntimeError, match="work"):
        to_file(path, broken)
    with pytest.raises(RuntimeError, match="input"):
        to_file(path, first := Doubler(), inputs())
    to_file(path, second := Doubler())
    assert sorted(first.done + second.done) == list(range(30))


@pytest.mark.parametrize("content", ["my notes", '{"n": 0}\n', '{"row": 0, "input": {"n": 0}}'])
def test_someone_elses_file_is_left_alone(tmp_path, content):
    (path := tmp_path / "out.jsonl").write_text(content)
    with pytest.raises(OutputError, match="not a row that kiln-nb wrote"):
        to_file(path, Doubler())
    assert path.read_text() == content


def test_two_runs_cannot_share_a_file(tmp_path):
    path = tmp_path / "out.jsonl"
    with FileSink(path, Stamp({})), pytest.raises(OutputError, match="Another run"):
        to_file(path, Doubler())


@given(st.lists(st.tuples(st.sets(st.integers(0, 29)), st.integers(0, 30)), max_size=4))
def test_a_resume_redoes_what_the_machinery_failed_and_nothing_else(tmp_path_factory, runs):
    path, finished = tmp_path_factory.mktemp("redo") / "out.jsonl", []
    for failing, stop_at in [*runs, ((), 30)]:

        def work(chunk, cancel, failing=failing, stop_at=stop_at):
            for number, row in chunk:
                if number >= stop_at:
                    return
                if number in failing:
                    yield ScoredRow(number, row, {}, (RowError("", "machinery", "Lost", ""),))
                else:
                    finished.append(number)
                    yield ScoredRow(number, row, {"double": row["n"] * 2.0})

        to_file(path, work)
    assert doubles(path) == [n * 2 for n in range(30)]
    assert sorted(finished) == list(range(30))
    assert [file.name for file in path.parent.glob("out*")] == ["out.jsonl"]


def test_parking_writes_each_row_once_and_survives_a_kill(tmp_path):
    path, ahead = tmp_path / "out.jsonl", tmp_path / "out.jsonl.ahead"
    rows = list(Doubler()(list(enumerate(INPUTS)), None))
    with FileSink(path, Stamp({})) as sink:
        sink.park(rows[1:10])
        with ahead.open("rb") as first_written:
            sink.park(rows[1:20])
            assert first_written.read().count(b"\n") == 19
        sink.extend(rows[:15])
        sink.park(rows[16:20])
        sink.park(rows[16:25])
    assert doubles(ahead) == [n * 2 for n in range(16, 25)]
    ahead.write_bytes(ahead.read_bytes()[:-5])
    to_file(path, work := Doubler())
    assert sorted(work.done) == [15, *range(24, 30)]


def chunks_of(inputs, workers, **pace):
    chunks = []

    def work(chunk, cancel):
        chunks.append([row["group"] for _, row in chunk])
        return Doubler()(chunk, cancel)

    pace = Pace(seconds=60, together="group", **pace)
    run_batch(iter(inputs), work, sink := MemorySink(), workers=workers, pace=pace)
    assert [row.input for row in sink.rows] == inputs
    assert sum(map(len, chunks)) == len(inputs)
    return chunks


def grouped(count, size):
    return [{"n": n, "group": n // size} for n in range(count)]


def test_a_chunk_ends_with_its_group():
    chunks = chunks_of(grouped(30, 5), workers=1)
    assert all(len(set(chunk)) == 1 for chunk in chunks) and max(map(len, chunks)) == 5


@given(st.integers(1, 190), st.integers(1, 50), st.integers(3, 8), st.integers(4, 9))
def test_a_short_input_is_shared_evenly_among_workers_with_lanes(count, size, workers, lanes):
    chunks = chunks_of(grouped(count, size), workers, lanes=lanes)
    assert len(chunks) <= workers and max(map(len, chunks)) == math.ceil(count / workers)


def test_lanes_get_many_rows_each_and_a_group_goes_to_one_worker():
    chunks = chunks_of(grouped(256, 8), workers=2, lanes=4)
    assert [len(chunk) for chunk in chunks] == [64] * 4
    assert sum(len(set(chunk)) for chunk in chunks) == 32


def test_large_shared_things_keep_chunks_short():
    chunks = chunks_of(grouped(256, 8), workers=2, lanes=4, shared_bytes=lambda _: 5_000_000)
    assert [len(set(chunk)) for chunk in chunks] == [2] * 32
