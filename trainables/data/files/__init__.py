"""A user's own files: from any file to one table, and from the table to dialogs.

1. `table` reads a file of any kind as `rows`, with the help of `delimited` and `unpacking`.
2. `columns` finds our fields among the file's names.
3. `dialogs` makes a dialog of each row, from its `messages` and with the roles of its `speakers`.
   Where each row is one turn, `turn_rows` first finds the rows of each dialog.
4. `dataset` makes a task or a corpus of them, once `classes` has checked the labels.
   `new_rows` prepares them for a trained probe instead.
"""
