"""Random programs: tasks that submit, cancel and wait, on a device that finishes in any order.

| To add                                    | Write                                     |
|-------------------------------------------|-------------------------------------------|
| A kind of submission                      | a class in `work.py`, listed in `KINDS`   |
| A kind of memory, or a way to pass it     | a class in `arrays.py`                    |
| Something that a program does meanwhile   | a function in `actions.py`, in `WEIGHTS`  |
| A promise                                 | a check in `sequential.py`                |
"""
