# Your own delimited text, xlsx or Parquet file
_target_: w2c.tasks.table.task.TableTask
name: table
path: ???
target: ???  # The column to explain, or a list of columns. Without a header: numbers, from 1.
inputs: null  # A list of columns, of numbers or words; [] for none. By default: all other columns of numbers.
time: null  # A column of times, if the rows are samples of a flow. The program then gives the rates of the target.
words: []  # Columns that hold words although most look like numbers, such as status codes.
numbers: []  # Columns that hold numbers although they look like words: 007 is 7, and None or NA is no value.
sequence: null  # A column that tells several series apart.
sheet: null  # For a workbook in which several sheets have these columns.
decimal: auto  # point or comma, for a file in which 1.234 could be either.
time_order: auto  # oldest_first or newest_first: say which way the rows run, instead of having the dates checked.
encoding: null  # Such as cp1251. UTF-8, Windows-1252, and UTF-16 or UTF-32 with a byte order mark need not be named.
exact_labels: true  # false merges Paris and PARIS, or 1 and 1.0, in words and in the sequence column.
