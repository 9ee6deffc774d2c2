"""The programs that a tool's hooks run. They tell the keeper what the tool does not say by itself.

These files are copied into a launch's folder, and run there without this package, perhaps by the
system's Python. So they import only the standard library, and must work on Python 3.8.

A tool's module has one pure function, `reports(event)`. It gets the JSON that the tool gave its
hook, and returns dicts: `{"session": ID}`, or the fields of a status record with a plain `msg`.
"""
