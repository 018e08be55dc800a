"""Learning what any preprocessing does by calling it, and proving what was learnt.

`black_box` calls the user's code, and `parsed_text` finds the dates and amounts that it parses.
`dependence` finds the fields behind each column, and `domains` what each field can hold. `mixing`,
`sweeps` and `blanks` do the same for derived features. `pieces` and `formulas` learn a column of
one number, by bisection and by fitting. `learner` puts those together, and `proof` checks the
result against the user's code. `attempts` retries after a failed proof, and `suggestions` finds the
formula that a refusal offers.
"""
