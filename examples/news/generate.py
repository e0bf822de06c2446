"""`python generate.py` writes the news site's log to news.parquet."""

import duckdb
from newsroom import Newsroom

duckdb.from_df(Newsroom().log()).write_parquet("news.parquet")
