"""Column names that state a prohibited basis under the US Equal Credit Opportunity Act, or an age.

Age is kept apart from the other bases, because a validated scoring system may use it.
"""

import re

# The bases of Regulation B, 12 CFR 1002.2(z), each with the words by which a name states it.
_BASIS_WORDS = {
    "sex": r"sex|gender|(is )?female|(is )?male",
    "race": r"race|racial",
    # Cars and cards have colours too, so the word must stand alone or be said of a person.
    "colour": (
        r"^colou?r$|(skin|applicant|borrower|client|customer|person( of)?) ?colou?r"
        r"|skin ?tone|complexion"
    ),
    "ethnicity": r"ethnic\w*|hispanic|latino",
    "religion": r"religio\w+|faith(?! estimate)",
    "national origin": (
        r"national ?origin|nationality|(country|place) ?of ?(birth|origin)|birth ?(country|place)"
        r"|(native|origin) ?country|foreign ?(worker|born)"
    ),
    "marital status": r"marital\w*|marri(age|ed)|divorced|widowed|(civil|family|personal) ?status",
    "income from public assistance": (
        r"(public|social|gov(t|ernment)?) ?(assist(ance)?|aid)|welfare|food ?stamps?|tanf|medicaid"
        r"|^snap$|snap (benefits?|recipient|income|amount|flag)|(receives?|on|has) snap|ssdi|ssi"
        r"|(unemployment|housing|disability|state|social security) ?benefits?"
        r"|social ?security ?income"
    ),
}
_BASES = {basis: re.compile(rf"\b({words})\b") for basis, words in _BASIS_WORDS.items()}
# The whole name must fit, because accounts, loans and cars have ages too.
_AGE = re.compile(
    r"((applicant|borrower|client|cust(omer)?|person|member|main|current) ?)*"
    r"(age( ?(in )?(years?|yrs?|days|band|bin|group|range|at application))?"
    r"|age of (applicant|borrower|client|customer)"
    r"|(days|years?) ?(of |since )?birth|birth ?year)"
)
# The name must end so, because dob_verified is a flag and not a date.
_BIRTH_DATE = re.compile(
    r"(\b(dob|d o b|bday|date born|born on)|^born"
    r"|birth ?(date|day|dt|dte)|\b(date|dt) ?(of ?)?birth)"
    r"( (of )?(applicant|borrower|client|customer)| (yyyymmdd|ymd|date))?$"
)


def prohibited_basis(name: str) -> str | None:
    """Return the basis that a name states: "sex" for CODE_GENDER, and None for Essex."""
    words = words_of(name)
    return next((basis for basis, pattern in _BASES.items() if pattern.search(words)), None)


def names_age(name: str) -> bool:
    """Say whether a name is the applicant's age: AGE or DAYS_BIRTH is, and account_age is not."""
    return _AGE.fullmatch(words_of(name)) is not None


def names_birth_date(name: str) -> bool:
    """Say whether a name is a date of birth: DOB or birthDate is, and dob_verified is not."""
    return _BIRTH_DATE.search(words_of(name)) is not None


def words_of(name: str) -> str:
    """Split a name in any style into lower-case words: "home zip" for homeZip or HOME_ZIP5."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
