"""Deciding what stays in memory. Nothing here knows a framework.

`graph` is the data: values and the operators that made them. `scheduler` keeps or recomputes
values over a backend, which is a live framework or the `simulation` of a recorded `trace`.
`budget` holds a live job to its limit, as read by a `meter`.
"""
