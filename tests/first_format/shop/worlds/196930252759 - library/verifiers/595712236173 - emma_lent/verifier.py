def verify_task_completion(initial_db_path, final_db_path, final_answer):
    loans = sqlite3.connect(final_db_path).execute("SELECT lent_to FROM books").fetchall()
    return {"result": "complete" if loans == [("Ada",)] else "others"}
