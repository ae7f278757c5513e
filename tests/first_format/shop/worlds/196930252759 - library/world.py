import sqlite3
from fastapi import FastAPI

app = FastAPI()

@app.put("/books/{book_id}/loan", operation_id="lend")
def lend(book_id: int, member: str):
    """Lend a book to a member."""
    with sqlite3.connect("library.db") as db:
        lent = db.execute("UPDATE books SET lent_to = ? WHERE id = ?", (member, book_id))
    return {"lent": lent.rowcount}
