package triad.client;

import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;

/**
 * Explains one applicant at a time. An engine that takes this type gets a {@link TriadClient} in
 * production, and in its tests a lambda that returns an answer or throws a {@link TriadException}.
 */
@FunctionalInterface
public interface Explainer {
  /**
   * {@return one applicant's explanation}
   *
   * @param request usually from {@link Applicant#request}
   */
  ExplainResponse explain(ExplainRequest request);

  /**
   * {@return the explanation of a score that the caller has acted on}
   *
   * @param model the model's name, which may be empty when only one is loaded
   * @param applicant the features that were scored
   * @param rawScore the caller's own score, before the model's link
   * @param modelDigest the {@code model_digest} that was exported with the caller's model
   * @throws TriadException.Mismatch if the server lacks that model, or finds another score
   */
  default ExplainResponse explain(
      String model, Applicant applicant, double rawScore, String modelDigest) {
    return explain(
        applicant
            .request()
            .setModel(model)
            .setExpectedRawScore(rawScore)
            .setExpectedModelDigest(modelDigest)
            .build());
  }
}
