"""The parts of reconciliation that deal with other hosts.

placer.py         Asks the hosts for offers, and hands a launch to the one that is chosen.
takeover.py       Takes a lifecycle from a silent host, and ends the old copy when that is back.
reader.py         Reads names together with their seats, on whichever hosts those are.
remote_status.py  Remembers what other hosts last said of their seats, failures and waits.
rebuilder.py      Sees that this host's rows are written again after the store has lost data.
"""
