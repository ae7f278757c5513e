"""A made-up shop, whose rows have times and made-up codes in them."""

from kiln_core import Verifier, World
from kiln_core.worlds import seed_from_sql

NOW = "2026-02-18T12:00:00"
SEED = seed_from_sql("""
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, status TEXT, updated_at TEXT);
CREATE TABLE refunds (code TEXT PRIMARY KEY, order_id, amount, due, is_approved DEFAULT 0);
INSERT INTO orders VALUES (1, 'Ada', 'open', '2026-02-10 09:00:00'),
    (2, 'Bo', 'open', '2026-02-11 09:00:00'), (3, 'Cy', 'sent', '2026-02-12 09:00:00');
""")
CODE = """\
import sqlite3, uuid
from fastapi import FastAPI, HTTPException
app = FastAPI()

def run(sql, *values):
    db = sqlite3.connect("shop.db")
    with db:
        cursor = db.execute(sql, values)
        rows = cursor.fetchall()
    db.close()
    if cursor.rowcount == 0:
        raise HTTPException(404)
    return rows

@app.get("/orders", operation_id="orders")
def orders():
    return run("SELECT * FROM orders")

@app.post("/orders/{order_id}/cancel", operation_id="cancel")
def cancel(order_id: int):
    run("UPDATE orders SET status = 'cancelled', updated_at = datetime() WHERE id = ?", order_id)

@app.post("/orders/{order_id}/refunds", operation_id="refund")
def refund(order_id: int, amount: int, days: int = 3):
    values = (code := str(uuid.uuid4()), order_id, amount, f"+{days} days")
    run("INSERT INTO refunds VALUES (?, ?, ?, datetime('now', ?), 0)", *values)
    return {"code": code}

@app.post("/refunds/{code}/approval", operation_id="approve")
def approve(code: str):
    run("UPDATE refunds SET is_approved = 1 WHERE code = ?", code)
"""
SAME = """\
from kiln_core.worlds import same_changes

def verify_task_completion(initial_db_path, final_db_path, solution_db_path):
    return same_changes(initial_db_path, final_db_path, solution_db_path)
"""
CANCEL = [("cancel", {"order_id": 1}), ("refund", {"order_id": 1, "amount": 5})]


def shop(code=CODE, **fields):
    return World(name="shop", code=code, seed=SEED, **{"now": NOW} | fields)


def judge(code, name="cancels", **fields):
    """A verifier from its code, or from one line that may use `rows(sql)` and `final_answer`."""
    if "def " not in code:
        code = (
            "def verify_task_completion(final_db_path, final_answer):\n"
            "    rows = lambda sql: sqlite3.connect(final_db_path).execute(sql).fetchall()\n"
            f"    is_done = bool({code})\n"
            "    if not is_done:\n        return 0\n    return 1\n"
        )
    own = {} if "tasks" in fields else {"task": "Cancel order 1 and refund 5.", "solution": CANCEL}
    return Verifier(name=name, code=code, world="shop", **own | fields)
