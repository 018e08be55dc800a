import java.nio.file.Path;
import java.time.Instant;
import java.util.Map;
import triad.client.Applicant;
import triad.client.TriadClient;
import triad.client.TriadException;

/** Calls the standalone Service five times a second, for at most ten minutes. */
final class Caller {
  public static void main(String[] arguments) throws InterruptedException {
    var request = Applicant.of(Map.of("debt", 1, "année", 0, "職業", "office")).request().build();
    try (var client =
        TriadClient.builder("dns:///triad:50051")
            .tls(Path.of("ca.crt"))
            .clientCertificate(Path.of("client.crt"), Path.of("client.key"))
            .build()) {
      for (var end = Instant.now().plusSeconds(600); Instant.now().isBefore(end); ) {
        try {
          client.explain(request);
          System.out.println("answered");
        } catch (TriadException error) {
          System.out.println("lost: " + error);
        }
        Thread.sleep(200);
      }
    }
  }
}
