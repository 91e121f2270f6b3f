"""From files to studies: finding them, grouping them, choosing views, and the output folder."""
