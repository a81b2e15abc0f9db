"""Users' input and our output: tables, numbers, durations, arguments, folders and posterior files."""
