"""LibreChat's code API, under `/librechat`.

It runs whole programs on files that it names by reference. Each upload is kept in a session that
has ended, and so are the files of each call. A call may instead name a *runtime*, which is
LibreChat's word for a session that stays open for one user's later calls.
"""
