package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class RecordTest {
  /** Each row has a year of its own, by which replay's output is recognised. */
  private static final int FIRST_YEAR = 7654320;

  @Test
  void rowsKeepTheirNumbers(@TempDir Path record) throws Exception {
    var rows = new ArrayList<Applicant>();
    for (Object debt : List.of(List.of(), "0.5", Double.POSITIVE_INFINITY, 0.5)) {
      rows.add(Applicant.of(Map.of("debt", debt, "année", FIRST_YEAR + rows.size(), "職業", "café")));
    }
    try (var server = new Server("--record", record.toString());
        var client = server.client()) {
      Batch batch = client.explainBatch(Batch.request(rows).setModel("loans").build());
      server.stop();
      for (int row = 0; row < rows.size(); row++) {
        boolean answered = row % 2 == 1;
        String printed = Server.replay(record, row);
        assertEquals(answered, batch.error(row).isEmpty());
        assertEquals(answered, printed.contains("declined"), printed);
        assertTrue(printed.contains(batch.decisionId(row)), printed);
        assertTrue(printed.contains("" + (FIRST_YEAR + row)), printed);
      }
    }
  }
}
