"""A scene lays out the files that a page's commands name, and checks what the page claims of them.

Commands that the scene does not ask for are typed all the same, in their turn.
"""

SCENES = {}


def scene(*places):
    return lambda function: SCENES.update(dict.fromkeys(places, function))
