"""What each caution means, in the words of every summary, finding and page."""

from triad_server.reasons.notice import Caution

CAUTION_MEANINGS = {
    Caution.NO_DECISION: "there is no cutoff",
    Caution.MISSPELT_LEVEL: "a level differs from a known one only in case or spacing",
    Caution.PLACEHOLDER: "the wording is a placeholder",
    Caution.NO_REASON: "there is no true reason",
    Caution.NO_WORDING: "the catalog has no wording that is true of the value",
    Caution.UNSEEN_MISSING: "a value that training always had is missing",
    Caution.UNSEEN_LEVEL: "a level is one that training never saw",
}
