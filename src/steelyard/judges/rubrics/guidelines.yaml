description: How far each step of a trajectory keeps to the item's `guidelines` (after GLEAN).
recipe: guidelines
criteria_from: guidelines
instructions: Decide whether the last step shown is in keeping with this guideline.
