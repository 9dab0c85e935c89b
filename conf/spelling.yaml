# For what a table's file leaves ambiguous. A null follows from the file.
separator: null # comma, semicolon, tab, pipe or space
decimal: null # point or comma
day_first: null # true if 01/02/2024 is in February
encoding: utf-8-sig
missing: [] # more spellings of a missing value, such as [unknown,-999]
not_missing: [] # real targets that look like a code for a missing value, such as [-999]
verbatim: [] # columns in which letter case matters, and NA is not a missing value
quotes: true # false if a quotation mark is only ever part of the text
sheet: null
header: null # false if there is none: the columns are then c1, c2, ...; or its line's number
transpose: false # true if each column is a sample
