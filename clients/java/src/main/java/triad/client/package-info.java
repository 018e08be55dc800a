/**
 * Asks a TRIAD sidecar for adverse-action reasons. Start at {@link triad.client.TriadClient}.
 * Requests and answers are the generated messages in {@code triad.v1}.
 */
package triad.client;
