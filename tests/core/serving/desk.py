"""A saved world with tasks of each kind. All that a client must not see holds the word SECRET."""

from kiln_core import Project, Verifier, World
from kiln_core.worlds import seed_from_sql

CODE = """
import os, sqlite3, uuid
from fastapi import FastAPI

app = FastAPI()

@app.post("/seats", operation_id="book")
def book(name: str):
    with sqlite3.connect("desk.db") as db:
        db.execute("INSERT INTO seats VALUES (?)", [name])
        return {"ticket": uuid.uuid4().hex, "seats": db.execute("SELECT * FROM seats").fetchall()}

@app.post("/transfer", operation_id="transfer")
def transfer():
    return "transferred"

@app.post("/crash", operation_id="crash")
def crash():
    os._exit(1)
"""
VERIFIER = """
def verify_task_completion(final_db_path, task):
    if "name" not in task:
        return task["solution"]
    seats = sqlite3.connect(final_db_path).execute("SELECT * FROM seats").fetchall()
    return {"result": "complete" if seats == [(task["name"],)] else "others", "note": "SECRET"}
"""
PRIVATE = {"solution": [("book", {"name": "SECRET"})], "answer": "SECRET", "note": "SECRET"}
TASKS = [
    {"id": "ada", "task": "Book a seat for Ada.", "name": "Ada", **PRIVATE},
    {"id": "bo", "task": "Book a seat for Bo.", "name": "Bo", **PRIVATE},
    {"id": "cy", "user": "You are Cy, with a SECRET.", "name": "Cy", **PRIVATE},
    {"id": "broken", "task": "Try.", "split": "test", **PRIVATE},
]


def desk_project(folder):
    project = Project.open(folder / "project", create=True)
    seed = seed_from_sql("CREATE TABLE seats (name TEXT);")
    project.worlds.save(
        World(name="desk", code=CODE, seed=seed, system_prompt="Be brief.", ends=["transfer"])
    )
    project.verifiers.save(Verifier(name="booked", world="desk", code=VERIFIER, tasks=TASKS))
    return project
