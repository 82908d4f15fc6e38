"""`task=table`: a user's CSV, TSV, xlsx or Parquet file as sequences of numbers."""
