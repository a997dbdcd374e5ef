"""The gate: a pure function of two sets of definitions and the recorded results. Seven laws predict every verdict.

1. No edit lifts a stop. Main's files alone fix main's requirements, and the change's files fix its own. The two
   lists are evaluated apart, and the worse verdict wins. A failure only on cases or checks that the change edits
   or removes is `review`. (decision.py, coverage.py)
2. Rules only add. A check may not drop on a case until a comparison that covers the case says otherwise. An edit
   is a loosening unless every old requirement is implied by a new one. (requirements.py, edits/)
3. Worse never helps. An unknown result is a range: pass if its worst holds, block if its best fails, and else
   it is undecided. (readings.py, limits.py)
4. Names mean nothing. A score is known by its case and by how it was graded. (pooling.py, renames.py)
5. Luck decides nothing. A side's results are pooled, and a block at any point in the ledger stands. A safety case
   that failed earlier on the branch needs 29 straight passes. (timeline.py, looks.py, safety.py)
6. A change answers for itself: not for main's later runs, an advisory check, an upgrade of evreg or an outage.
   It does answer for the cases that main has gained. (attribution.py, errors.py, coverage.py)
7. Every stop has a way forward: a typed need. Meeting the needs ends in `pass`, `block`, or a need that only a
   person can meet. (needs.py)
"""
