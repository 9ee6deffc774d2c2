"""`cotal web`: a console for the browser and the phone.

It is a client like any other command, and keeps nothing that the fleet depends on.

A page is an empty frame that names its parts. `static/live.js` asks for each part again and again,
and changes only what differs, so focus, selections and drafts survive. A part is HTML that a
template in `templates/` makes from the client's answers. The templates escape every value. If the
manager cannot be asked, no part is served, and the page marks what it has as stale.

A button names an action in `actions.py`, and carries what the page showed when it was drawn: the
question, the lifecycle or the commit. The action is refused if that has changed since.

`guard.py` stands before all of this, and decides whom to serve.
"""
