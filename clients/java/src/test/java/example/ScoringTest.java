package example;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Map;
import org.junit.jupiter.api.Test;
import triad.client.Applicant;
import triad.client.Server;
import triad.client.TriadClient;

/** Runs the example in docs/scoring.md. */
class ScoringTest {
  static String decide(TriadClient client, Applicant applicant) {
    // A TriadException means no score, so no decision: keep the application, and try again.
    var why = client.explain(applicant.request().setModel("loans").build()).getExplanation();
    if (!why.hasDeclined()) {
      throw new IllegalStateException("the bundle has no cutoff");
    }
    return (why.getDeclined() ? "declined at " : "approved at ") + why.getRawScore();
  }

  private static Applicant withDebt(double debt) {
    return Applicant.of(Map.of("debt", debt, "année", 1000, "職業", "café"));
  }

  @Test
  void theSidecarScoresAndDecides() throws Exception {
    try (var client = Server.clientOf(Server.shared().address).build()) {
      assertEquals("declined at 1.25", decide(client, withDebt(0.5)));
      assertEquals("approved at -1.25", decide(client, withDebt(0.05)));
    }
  }
}
