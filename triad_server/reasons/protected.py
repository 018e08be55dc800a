"""Names that say what a lender may not decide on, under the US Equal Credit Opportunity Act.

Only the name is read. Age is kept apart, because a validated scoring system may use it.
"""

import re

_WORDS = {
    "sex": r"sex|gender|(is )?female|(is )?male",
    "race": r"race|racial",
    "ethnicity": r"ethnic\w*|hispanic|latino",
    "religion": r"religio\w+|faith(?! estimate)",
    "national origin": (
        r"national ?origin|nationality|(country|place) ?of ?(birth|origin)|birth ?(country|place)"
        r"|(native|origin) ?country|foreign ?(worker|born)"
    ),
    "marital status": r"marital\w*|marri(age|ed)|divorced|widowed|(civil|family|personal) ?status",
}
_PATTERNS = {basis: re.compile(rf"\b({words})\b") for basis, words in _WORDS.items()}
# The whole name must fit, because accounts, loans and cars have ages too.
_AGE = re.compile(
    r"((applicant|borrower|client|cust(omer)?|person|member|main|current) ?)*"
    r"(age( ?(in )?(years?|yrs?|days|band|bin|group|range|at application))?"
    r"|age of (applicant|borrower|client|customer)"
    r"|(days|years?) ?(of |since )?birth|birth ?year)"
)


def prohibited_basis(name: str) -> str | None:
    """Such as "sex" for CODE_GENDER or applicantSex, and None for Essex or grace_period."""
    words = _words_of(name)
    return next((basis for basis, pattern in _PATTERNS.items() if pattern.search(words)), None)


def names_age(name: str) -> bool:
    """True for AGE, person_age or DAYS_BIRTH, and not for CLAGE or account_age."""
    return _AGE.fullmatch(_words_of(name)) is not None


def _words_of(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
