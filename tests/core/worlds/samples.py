"""Small made-up worlds."""

import json

from kiln_core import Verifier, World
from kiln_core.worlds import seed_from_sql

SEED = """
CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT NOT NULL, lent_to TEXT);
INSERT INTO books VALUES (1, 'Emma', NULL), (2, 'Kim', 'Ada');
"""

LIBRARY = """\
import os
import time

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel
from sqlalchemy import Column, Integer, String, create_engine
from sqlalchemy.orm import declarative_base, sessionmaker

engine = create_engine("sqlite:////nowhere/library.db")
Session, Base, app = sessionmaker(engine), declarative_base(), FastAPI()


class Book(Base):
    __tablename__ = "books"
    id = Column(Integer, primary_key=True)
    title = Column(String)
    lent_to = Column(String)


class NewBook(BaseModel):
    title: str


Base.metadata.create_all(engine)


@app.get("/books", operation_id="list_books")
async def list_books(ids: list[int] = Query([])) -> list[str]:
    with Session() as session:
        return [book.title for book in session.query(Book) if not ids or book.id in ids]


@app.post("/books", operation_id="add_book")
async def add_book(new: NewBook):
    session = Session()
    session.add(book := Book(title=new.title))
    session.flush()
    if new.title == "raise":
        raise KeyError("no such shelf")
    session.commit()
    return {"id": book.id}


@app.put("/books/{book_id}/loan", operation_id="lend")
def lend(book_id: int, member: str):
    with Session.begin() as session:
        if (book := session.get(Book, book_id)) is None:
            raise HTTPException(404, "No such book")
        book.lent_to = member
    print("lent", book_id)
    return "ok"


@app.delete("/books/{book_id}", operation_id="discard", status_code=204)
def discard(book_id: int):
    with Session.begin() as session:
        session.delete(session.get(Book, book_id))


@app.post("/trouble/{how}", operation_id="trouble")
def trouble(how: str):
    if how == "hang":
        time.sleep(600)
    if how == "exit":
        os._exit(3)
    return how
"""

HAS_DUNE = """\
def verify_task_completion(initial_db_path, final_db_path, final_answer):
    count = "SELECT count(*) FROM books WHERE title = 'Dune'"
    paths = initial_db_path, final_db_path
    before, after = (sqlite3.connect(path).execute(count).fetchone()[0] for path in paths)
    return {"result": "complete" if (before, after) == (0, 1) else "others", "said": final_answer}
"""

BARE = "import os, sqlite3\nfrom fastapi import FastAPI\napp = FastAPI()\n"


def library(code=LIBRARY, name="library", **fields):
    return World(name=name, code=code, seed=seed_from_sql(SEED), **fields)


def verifier(body=None, name="has_dune", **fields):
    header = "def verify_task_completion(initial_db_path, final_db_path, final_answer):"
    code = f"{header}\n    {body}\n" if body else HAS_DUNE
    return Verifier(name=name, code=code, task="Add Dune.", world="library", **fields)


def write_folder(folder, worlds=None):
    """An AgentWorldModel folder with the library and one task."""
    (folder / "databases").mkdir(parents=True)
    (folder / "databases" / "town_library.db").write_bytes(seed_from_sql(SEED))
    worlds = {"Town (Library)": LIBRARY} | (worlds or {})
    write_lines(
        folder / "gen_envs.jsonl", *({"scenario": s, "full_code": c} for s, c in worlds.items())
    )
    write_lines(folder / "gen_verifier.pure_code.jsonl", task_row(0))
    return folder


def task_row(index, code=HAS_DUNE):
    fields = {"scenario": "town_library", "task_idx": index, "task": "Add Dune."}
    return fields | {"verification": {"code": code}}


def write_lines(path, *rows):
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    path.write_text("".join(f"{line}\n" for line in lines))
