"""A SQL query that can name only real columns, so the database is sure to run it."""

import sqlite3

from guiderail import LLM, GuidedDecodingParams, SamplingParams

TABLE = "CREATE TABLE cities (name TEXT, country TEXT, population INTEGER)"
GRAMMAR = r"""
start: "SELECT " columns " FROM cities" where? order? limit? ";"
columns: "*" | "COUNT(*)" | column (", " column)~0..2
where: " WHERE " test ((" AND " | " OR ") test)~0..2
test: ("name" | "country") " = " TEXT | "population" (" < " | " > " | " = ") NUMBER
order: " ORDER BY " column (" ASC" | " DESC")?
limit: " LIMIT " NUMBER
column: "name" | "country" | "population"
TEXT: /'[A-Za-z ]{1,30}'/
NUMBER: /[0-9]{1,9}/
"""

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
params = SamplingParams(temperature=0, max_tokens=48, guided_decoding=GuidedDecodingParams(grammar=GRAMMAR))
question = f"{TABLE};\nWrite a SQL query for the names of the cities whose country is Japan."
(result,) = llm.chat([{"role": "user", "content": question}], params)
query = result.outputs[0].text
print(query)

database = sqlite3.connect(":memory:")
database.execute(TABLE.replace("TEXT", "TEXT COLLATE NOCASE"))
cities = [("Osaka", "Japan", 2_750_000), ("Lyon", "France", 520_000)]
database.executemany("INSERT INTO cities VALUES (?, ?, ?)", cities)
print(database.execute(query).fetchall())
database.close()
